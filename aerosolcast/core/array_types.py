"""Type aliases for NumPy arrays of the dtypes that the package uses most."""

import numpy as np
import numpy.typing as npt

type UInt8Array = npt.NDArray[np.uint8]
type Float32Array = npt.NDArray[np.float32]
type Float64Array = npt.NDArray[np.float64]
