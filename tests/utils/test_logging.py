from concurrent.futures import ThreadPoolExecutor

from grcnn.utils.logging import logger, suppress_logging


def test_suppression_affects_only_the_current_thread(capsys):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # starts the thread outside the context
        with suppress_logging():
            logger.info("hidden")
            pool.submit(logger.info, "100% \x1b[31mshown").result()
    assert capsys.readouterr().err == "100% \\x1b[31mshown\n"
