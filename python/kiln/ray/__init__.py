"""kiln on a Ray cluster. It needs the extra `kiln-infer[ray]`.

kiln.ray.init()
scores = kiln.ray.predict(ray.data.read_parquet("rows/"), "model.onnx", batch_size=256)
"""

from importlib.util import find_spec

from kiln import Error

if find_spec("ray") is None:
    raise Error("Ray is not installed\n  fix: pip install 'kiln-infer[ray]'")

from kiln.ray._cluster import init, local_node
from kiln.ray._data import Predictor, predict
from kiln.ray._shipping import Shipment, ship

__all__ = ["Predictor", "Shipment", "init", "local_node", "predict", "ship"]
