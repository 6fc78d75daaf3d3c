"""From an image's descriptors to one vector. Each kind of encoding is a class in a file of its own."""

from bovwdist.encoding.base import Encoding
from bovwdist.encoding.fisher import Fisher
from bovwdist.encoding.mean import Mean
from bovwdist.encoding.vlad import Vlad
from bovwdist.encoding.vq import VectorQuantization
from bovwdist.kinds import Registry

ENCODINGS = Registry("encoding.kind", "bovwdist.encodings", Encoding, [Fisher, Vlad, VectorQuantization, Mean])
