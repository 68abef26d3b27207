"""`torch.compile`, which needs a C++ compiler that many machines lack."""

from collections.abc import Callable

from grcnn.utils.logging import logger


def try_compile(first_call: Callable[[], object]) -> bool:
    """Make the call that triggers compilation, and return whether it succeeded."""
    from torch._dynamo.exc import TorchDynamoException

    logger.info("Compiling the network, which takes a minute or two the first time.")
    try:
        first_call()
    except TorchDynamoException as error:
        logger.warning(f"Compilation failed ({str(error).splitlines()[0][:120]}); continuing in eager mode.")
        return False
    return True
