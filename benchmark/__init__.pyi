# The public names, for editors and type checkers. __init__.py imports each on first use.
from benchmark.datamodules.corpus import Document as Document
from benchmark.datamodules.datamodule import BillionWordDataModule as BillionWordDataModule
from benchmark.datamodules.datamodule import BillionWordSmallDataModule as BillionWordSmallDataModule
from benchmark.datamodules.datamodule import CorpusDataModule as CorpusDataModule
from benchmark.datamodules.datamodule import PTBDataModule as PTBDataModule
from benchmark.datamodules.datamodule import SOTUDataModule as SOTUDataModule
from benchmark.datamodules.datamodule import WikiText2DataModule as WikiText2DataModule
from benchmark.datamodules.datamodule import WikiText103DataModule as WikiText103DataModule
from benchmark.datamodules.errors import DataError as DataError
from benchmark.datamodules.errors import SplitViolation as SplitViolation
from benchmark.errors import UsageError as UsageError
from benchmark.models.base.neural import NeuralModel as NeuralModel
from benchmark.models.feedforward import FeedForward as FeedForward
from benchmark.models.ngram.interpolated import Interpolated as Interpolated
from benchmark.models.ngram.katz import Katz as Katz
from benchmark.models.ngram.kneser_ney import KneserNey as KneserNey
from benchmark.models.ngram.mle import MLE as MLE
from benchmark.models.ngram.unigram import Unigram as Unigram
from benchmark.models.recurrent import LSTM as LSTM
from benchmark.models.recurrent import ElmanRNN as ElmanRNN
from benchmark.models.transformer import Transformer as Transformer
from benchmark.pipeline.inference import TextScore as TextScore
from benchmark.pipeline.inference import TrainedModel as TrainedModel
from benchmark.pipeline.inference import load as load

__version__: str
