"""What a run is to do, worked out before anything is written."""

from tokenloom.stages.plan.model import WORK_FOLDER, Plan, PlannedUnit, Stop, Treatment
from tokenloom.stages.plan.stage import make_plan

__all__ = ["WORK_FOLDER", "Plan", "PlannedUnit", "Stop", "Treatment", "make_plan"]
