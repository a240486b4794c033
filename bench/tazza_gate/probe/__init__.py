"""Runs inside the measured interpreter, and calls each benchmark only when the gate says so.

The gate copies this folder there under another name, so its imports are relative. It must run on Python 3.8 and may
import only the standard library, except that each adapter in `formats` imports its own suite's tools.
"""
