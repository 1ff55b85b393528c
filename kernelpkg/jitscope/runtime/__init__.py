"""Running a graph: programs, tasks, futures and the executors."""
