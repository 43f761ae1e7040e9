"""`cliffless bench`, and the measured roofline that `cliffless run` shares."""
