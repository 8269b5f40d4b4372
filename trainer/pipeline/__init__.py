"""This package cuts batches of examples from blocks, and hands them to TensorFlow as a `tf.data.Dataset`.

Start with `views.py`: a *view* turns a block's rows into arrays, scaled or raw. `gather.py` cuts windows from those
arrays, `stream.py` does so in the order of training, and `datasets.py` wraps a stream for tf.data. A *slot* is a place
in a batch, and a *filler* is an example of weight 0 in a slot that has no real one.
"""
