import time


def wait_for(condition, seconds=240, process=None, pause=0.1):
    """The condition's first true value. It fails at once if `process`, which should bring that about, has ended."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, f"{process.args} ended first."
        assert time.monotonic() < deadline, f"Gave up waiting at line {condition.__code__.co_firstlineno}."
        time.sleep(pause)
    return result
