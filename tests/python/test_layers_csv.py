"""Tables of layers, as people save them."""

import re

import pytest

from cliffless._tools.layers import ConvLayer, RnnLayer
from cliffless._tools.layers.csv_file import read_csv

HEADER = (
    "name,op,batch,in_channels,out_channels,groups,input,kernel,stride,dilation,pad_begin,pad_end"
)
ROW = "stem,conv,8,3,64,1,32x48,3x3,1x1,1x1,0x0,0x0"
CLEAN = f"{HEADER}\n{ROW}\n"
STEM = ConvLayer("stem", 8, 3, 64, (32, 48), (3, 3))
SHORT = "batch,in_channels,out_channels,input,kernel"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        *(CLEAN.replace(",", separator).encode() for separator in (";", "\t", "|", " ", " , ")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r", "\n\n", ",,\n")),
        *(CLEAN.replace("x", times).encode() for times in ("×", "X", " x ")),
        CLEAN.replace("x", "×").encode("cp1252"),
        f"{HEADER.upper().replace('_', ' ')}\n{ROW.replace('conv', 'Conv')}".encode(),
        f"My layers, by batch\n\n,,,\n{CLEAN}\n,,,\n".encode(),
        f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
        f"{HEADER},owner\n{ROW},me\n{HEADER},owner\n".encode(),
        f"{HEADER},transposed,pad_h\n{ROW},no,0".encode(),
        f"{SHORT},name\n8.0,3,6.40E+01,32x48,3,stem".encode(),
        f'{SHORT},name\n8,3,64,"(32, 48)","[3, 3]",stem'.encode(),
    ],
)
def test_every_way_of_saving_gives_the_same_layer(saved):
    assert read_csv(saved) == [STEM]


def test_thousands_that_cannot_be_a_list_and_another_name_for_groups():
    (layer,) = read_csv(f'{SHORT},num_groups\n1,4,4,"16,000",3,2'.encode())
    assert (layer.input, layer.groups) == ((16_000,), 2)


def test_recurrent_layers_with_and_without_their_optional_columns():
    full = "name;cell;batch;steps;input_size;hidden;layers;directions;recurrent_dropout\n"
    assert read_csv(f"{full}a;LSTM;32;100;16;64;3;2;0,2".encode()) == [
        RnnLayer("a", "lstm", 32, 100, 16, 64, layers=3, directions=2, recurrent_dropout=0.2)
    ]
    assert read_csv(b"cell,batch,steps,hidden\nvanilla,1,2,3") == [
        RnnLayer("line 2", "rnn_tanh", 1, 2, 3, 3)
    ]


@pytest.mark.parametrize(
    ("op", "padding", "output"),
    [("conv", "same", (4,)), ("conv", "valid", (2,)), ("deconv", "same", (14,))],
)
def test_named_padding(op, padding, output):
    (layer,) = read_csv(f"{SHORT},stride,op,padding\n1,1,1,7,4,2,{op},{padding}".encode())
    assert layer.output == output


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "the file is empty"),
        ("\0\1\2", "not a text file"),
        ("PK\3\4", "a workbook"),
        ("a,b,c\n1,2,3", "no line is a header"),
        (HEADER, "no layers follow the header on line 1"),
        ("batch,in_channels,input,kernel\n1,1,1,1", "line 1: the header lacks out_channels"),
        (f"{SHORT},grups\n1,2,2,1,1,2", "did you mean groups?"),
        (f"{SHORT},pad_h,pad_w\n1,1,1,9x9,3,1,1", "'pad_h' is unknown; did you mean padding?"),
        (f"{SHORT},transposed\n1,1,1,9,3,True", "did you mean op?"),
        ("cell,batch,steps,hidden,bidirectional\ngru,1,2,3,True", "did you mean directions?"),
        (f'{SHORT}\n1,1,1,"224,224",3', "line 2: input is '224,224'; write 224x224 or 224224"),
        (f"{SHORT}\n1,1,1,128 128 128,3", "write 128x128x128 or"),
        (f"{SHORT},padding\n1,1,1,9,3,full", "or one of same, valid, causal"),
        (f"{SHORT},batch\n1,1,1,1,1,2", "two columns named batch"),
        (f"Title\n\n{SHORT}\n1.024,1,1,1,1", "line 4: batch is '1.024'"),
        (f"{SHORT}\n1,1,1,1.23E+05,1", "line 2: input is '1.23E+05'"),
        (f"{SHORT}\n1,1,1,9x,1", "line 2: input is '9x'"),
        (f"{SHORT}\n1,1,1,9,9,1", "line 2: the row has 6 fields"),
        (f"{SHORT}\n1,1,1,9", "line 2: the row ends before kernel"),
        (f"{SHORT}\n1,1,1,9,", "line 2: kernel is empty"),
        (f"{SHORT}\n0,1,1,9,1", "line 2: batch is 0"),
        (f"{SHORT}\n1,1,1,9x9,3x3x3", "line 2: kernel is 3×3×3"),
        (f"{SHORT}\n1,1,1,{10**25},3", "too large"),
        (f"{HEADER}\n{ROW}\nb,conv,8,4,4,2,9x9,3x3", "line 3: the row ends before stride"),
    ],
)
def test_a_bad_table_names_the_line_and_the_cause(saved, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_csv(saved.encode())
