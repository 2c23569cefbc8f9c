"""Every workload, by name."""

import workloads
from image_workloads import IMAGE_WORKLOADS
from other_workloads import OTHER_WORKLOADS

WORKLOADS = workloads.WORKLOADS | IMAGE_WORKLOADS | OTHER_WORKLOADS
