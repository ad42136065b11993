"""Checks the convergence theorems, and their hypotheses, on your own problem."""

from pylca.analysis._conditions import Conditions, conditions
from pylca.analysis._solution_set import SolutionSet, solution_set
from pylca.analysis._trajectory import Trajectory, trajectory

__all__ = ["Conditions", "SolutionSet", "Trajectory", "conditions", "solution_set", "trajectory"]
