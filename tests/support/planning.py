from hotpate.accounting.cost import gaussian_cost, gaussian_sigma
from hotpate.planning.plan import Measured
from hotpate.planning.shares import COUNT_SHARE


def after_the_count(budget):
    sigma = gaussian_sigma(COUNT_SHARE * budget.cap.rho, 1)
    return Measured(gaussian_cost(sigma, 1), sigma)
