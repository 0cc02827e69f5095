"""The kinds of model that the default estimators stack, and the base of a kind of your own."""

from priorflow.members.forest import Forest
from priorflow.members.kernel import Kernel
from priorflow.members.linear import Linear
from priorflow.members.member import Member
from priorflow.members.networks.member import Networks
from priorflow.members.trees import Trees

__all__ = ["Forest", "Kernel", "Linear", "Member", "Networks", "Trees"]
