"""The parallel executor, after Caffe2's ParallelNet.

Start with `executor`. It cuts a graph into chains, which one of the `engines` runs on thread `pools` or on Dask.
"""
