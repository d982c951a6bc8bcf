"""The direct solver: one pass, at a cost of rows × features²."""

from scalekc.data.table import Table
from scalekc.solvers.problem import Problem, Solution, factorise


def solve_direct(problem: Problem, table: Table) -> Solution:
    """Solve the normal equations in float64."""
    gram, moment = problem.normal_equations(table)
    gram += problem.ridge()
    factor, jitter = factorise(gram, problem.damping)
    return Solution(factor.solve_host(moment), "direct", jitter=jitter)
