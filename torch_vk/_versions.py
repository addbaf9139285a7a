"""What differs between the supported versions of PyTorch. No other module asks for the version."""

import torch

INDUCTOR_WRAPS_EVERY_INDEX = torch.__version__ < "2.14"
DYNAMO_FREEZES_DEFAULTS = torch.__version__ < "2.12"
