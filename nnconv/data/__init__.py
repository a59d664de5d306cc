"""The user's own inputs to a model: arrays, or a folder of images."""

from nnconv.data.pixels import Pixels
from nnconv.data.samples import Data, DataSource, Samples, given_feeds

__all__ = ["Data", "DataSource", "Pixels", "Samples", "given_feeds"]
