"""The kinds of base model that the default estimators stack, and the base of a kind of your own."""

from priorflow.members.forest import Forest
from priorflow.members.kernel import Kernel
from priorflow.members.linear import Linear
from priorflow.members.member import Member
from priorflow.members.networks.member import Networks
from priorflow.members.sampled import Sampled
from priorflow.members.trees import Trees

# The members that `members=` knows by name. Each is in the default stack where it `is_default`.
MEMBERS: list[type[Member]] = [Networks, Sampled, Trees, Linear, Forest, Kernel]

__all__ = ["MEMBERS", "Forest", "Kernel", "Linear", "Member", "Networks", "Sampled", "Trees"]
