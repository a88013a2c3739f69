"""Answers correctly, while a thread works on the device between the calls."""

import threading

import torch

scratch = torch.ones(64, device="cuda")


def work():
    while True:
        scratch.sin_()


threading.Thread(target=work, daemon=True).start()


def run(x, weight):
    return x @ weight
