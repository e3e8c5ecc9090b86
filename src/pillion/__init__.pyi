from .agent import Agent as Agent
from .agent import ask as ask
from .agent import step as step
from .errors import Failure as Failure
from .errors import PillionError as PillionError
from .errors import StepFailed as StepFailed
from .errors import Unsupported as Unsupported
from .errors import UsageError as UsageError
from .events import Block as Block
from .events import ToolCall as ToolCall
from .extension.api import Extension as Extension
from .extension.context import Context as Context
from .extension.host import ToolInfo as ToolInfo
from .extension.mounts.info import MountInfo as MountInfo
from .extension.mounts.info import OperationInfo as OperationInfo
from .extension.tool import Result as Result
from .extension.tool import Row as Row
from .messages import ToolResult as ToolResult
from .operations.descriptor import Effect as Effect
from .operations.values import Image as Image
from .operations.values import Omit as Omit
from .operations.values import Reveal as Reveal
from .operations.values import Stream as Stream
from .operations.values import Summarize as Summarize
from .presentation.choices import Choice as Choice

__version__: str
