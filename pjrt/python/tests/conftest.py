"""The tests run on the installed package, with four Vulkan devices, and take JAX's CPU back end as the oracle."""

import os

os.environ.update(JAX_PLATFORMS="vulkan", VULKHLO_DEVICE_COUNT="4", JAX_NUM_CPU_DEVICES="4")
