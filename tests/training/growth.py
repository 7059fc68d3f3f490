import tracemalloc


def bytes_a_row(work, rows=10_000):
    """How much the peak memory of `work(rows)` grows with each further row."""

    def peak(count):
        tracemalloc.start()
        try:
            work(count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    work(rows // 10)  # Whatever it imports or caches is then in place.
    return (peak(2 * rows) - peak(rows)) / rows
