# Parsing the standard library would be a third of a clean build. Further arguments are more headers.
function(cliffless_precompile target)
  set(standard algorithm array atomic cmath functional map memory optional span string vector)
  list(TRANSFORM standard REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${standard} ${ARGN})
endfunction()
