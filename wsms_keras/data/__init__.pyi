from .augmentation import Augmentation
from .loading import Data, load_data, open_data
from .sources import Source
from .splits import Split

__all__ = ["Augmentation", "Data", "Source", "Split", "load_data", "open_data"]
