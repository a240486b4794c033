"""Every scenario, by name. pytest, asv, the command line and the dashboard all read this list.

To add one, write a subclass of `Scenario` in a new file here, and list it below. Nothing outside this folder knows any
scenario by name: what differs between them is an attribute or a method of `Scenario`.
"""

from tazza_bench.core.scenario import Scenario
from tazza_bench.scenarios.attention import Attention
from tazza_bench.scenarios.convolution import Convolution
from tazza_bench.scenarios.dispatch import Dispatch
from tazza_bench.scenarios.embedding import Embedding
from tazza_bench.scenarios.fc import FullyConnected
from tazza_bench.scenarios.inference import Inference
from tazza_bench.scenarios.lstm import LSTM
from tazza_bench.scenarios.net_construct import NetConstruct
from tazza_bench.scenarios.resnet_train import ResNetTrain
from tazza_bench.scenarios.transformer import Transformer

_KINDS: list[type[Scenario]] = [
    NetConstruct,
    LSTM,
    Embedding,
    FullyConnected,
    Inference,
    ResNetTrain,
    Transformer,
    Dispatch,
]
SCENARIOS = {kind.name: kind for kind in _KINDS}
SWEEP_ONLY: list[type[Scenario]] = [Convolution, Attention]  # only the sets of `tazza versus` have these
