"""The ways to rank images for a query. `search` and a run's retrieval scores both come from these classes."""

from bovwdist.kinds import Registry
from bovwdist.retrieval.modes.base import SearchMode
from bovwdist.retrieval.modes.blend import Blend
from bovwdist.retrieval.modes.class_colour import ClassColour
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.retrieval.modes.similar import Similar

SEARCH_MODES = Registry("search.mode", "bovwdist.search_modes", SearchMode, [Similar, ClassColour, Blend, ObjectSearch])
