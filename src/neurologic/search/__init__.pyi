from .combinations import Combinations as Combinations
from .cuts import Cuts as Cuts
from .features import Features as Features
from .lines import BinnedTable as BinnedTable
from .refinement import Refinement as Refinement
from .slices import find_slices as find_slices
from .splits import tree_leaves as tree_leaves
from .stepwise import Stepwise as Stepwise, pruned as pruned
