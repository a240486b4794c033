"""Caffe2 models, read from their own files without Caffe2."""
