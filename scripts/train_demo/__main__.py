import argparse
import logging
from dataclasses import replace
from pathlib import Path

import torch

from scripts.train_demo.plan import Plan
from scripts.train_demo.stages import STAGES, train

parser = argparse.ArgumentParser(
    prog="python -m scripts.train_demo", description="Train the demo model. Run it again to resume."
)
parser.add_argument("folder", type=Path, help="for the unfinished stages, and for the result in model/")
parser.add_argument("--stage", choices=STAGES, help="only this one. Those before dit can run side by side")
parser.add_argument("--steps", type=int, help="in place of the plan's, for --stage")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
arguments = parser.parse_args()
if arguments.steps is not None and (arguments.steps < 1 or not arguments.stage):
    parser.error("--steps takes a positive number, and needs --stage")

logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
logging.getLogger("scripts").setLevel(logging.INFO)
plan = Plan(arguments.folder, arguments.device, arguments.seed)
if arguments.steps:
    plan = replace(plan, steps=plan.steps | {arguments.stage: arguments.steps})
train(plan, [arguments.stage] if arguments.stage else STAGES)
