"""Runs every test with hlojit in place of JAX's CPU back end. The package must be installed."""

import os

os.environ["JAX_PLATFORMS"] = "hlojit"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
