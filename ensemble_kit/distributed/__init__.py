"""The same training steps, placed on Dask workers, for tables that one machine cannot hold.

`fit` reads the partitions twice. The first pass (`survey`) agrees on columns, classes, weights and bins. The
second gives each worker its rows, and the worker then runs the model's ordinary training: in step with the
others for `boosting`, and by itself for `bagging`.
"""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('ensemble_kit.distributed needs Dask: pip install "ensemble_kit[dask]"') from error

from ensemble_kit.distributed.fitting import fit
from ensemble_kit.distributed.prediction import predict

__all__ = ["fit", "predict"]
