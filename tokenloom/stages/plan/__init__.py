"""What a run is to do, worked out before anything is written."""

from tokenloom.stages.plan.model import WORK_FOLDER, Plan, PlannedUnit, Recipe, Stop
from tokenloom.stages.plan.stage import make_plan

__all__ = ["WORK_FOLDER", "Plan", "PlannedUnit", "Recipe", "Stop", "make_plan"]
