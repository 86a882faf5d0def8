"""What the packages above this one use of it, beyond its public names."""

from tenskern.kernels._family import EMBEDDINGS
from tenskern.kernels._median import SAMPLE
from tenskern.kernels._mode_bases import gathered
from tenskern.kernels._mode_kernels import fused_power_kernel
from tenskern.kernels._nystrom import CURE, subset
from tenskern.kernels._repair import centered, definiteness_of, slack, validate_gram
from tenskern.kernels._soft_kmeans import check_count, is_count
