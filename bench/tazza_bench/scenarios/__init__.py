"""Every scenario, by name. pytest, asv and the command line all read this list."""

from tazza_bench.core.scenario import Scenario
from tazza_bench.scenarios.dispatch import Dispatch
from tazza_bench.scenarios.embedding import Embedding
from tazza_bench.scenarios.fc import FullyConnected
from tazza_bench.scenarios.inference import Inference
from tazza_bench.scenarios.lstm import LSTM
from tazza_bench.scenarios.net_construct import NetConstruct
from tazza_bench.scenarios.resnet_train import ResNetTrain

_KINDS: list[type[Scenario]] = [NetConstruct, LSTM, Embedding, FullyConnected, Inference, ResNetTrain, Dispatch]
SCENARIOS = {kind.name: kind for kind in _KINDS}
