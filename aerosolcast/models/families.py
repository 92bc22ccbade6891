"""The network families that can be trained. A new one also needs its name in `Config.family`."""

from aerosolcast.models.anomaly.anomaly_network import AnomalyNetwork
from aerosolcast.models.config import Config
from aerosolcast.models.network import Network
from aerosolcast.models.paper.paper_network import PaperNetwork

_NETWORK_CLASSES: dict[str, type[Network]] = {"anomaly": AnomalyNetwork, "paper": PaperNetwork}


def get_network_class(config: Config) -> type[Network]:
    """Return the class of `config.family`."""
    return _NETWORK_CLASSES[config.family]
