"""Every workload, by name."""

import workloads
from image_workloads import IMAGE_WORKLOADS

WORKLOADS = workloads.WORKLOADS | IMAGE_WORKLOADS
