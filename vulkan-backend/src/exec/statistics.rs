//! What the driver's compiler makes of a module's kernels.

use vulkhlo_core::Result;
use vulkhlo_core::ir::Module;

use crate::device::Device;
use vulkhlo_compiler::plan::Dispatch;

/// What is known of one compiled kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelStatistics {
    /// The kind of kernel, such as `matmul`.
    pub label: String,
    /// The invocations in one of its workgroups.
    pub workgroup_size: u32,
    /// The driver's own names and values, such as registers and spills. Some drivers give none.
    pub figures: Vec<(String, String)>,
}

impl KernelStatistics {
    /// Compiles each of a module's kernels, in the order of their first dispatches. It takes no device memory.
    pub fn of(device: &Device, module: &Module) -> Result<Vec<Self>> {
        let plan = device.unprobed_plan(module)?;
        let describe = |dispatch: &Dispatch| {
            let kernel = &plan[dispatch.kernel];
            let figures = device.statistics(kernel, &dispatch.usual_layout(device.target()))?;
            Ok(Self { label: dispatch.info.label.clone(), workgroup_size: kernel.workgroup_size(), figures })
        };
        plan.first_dispatches().map(describe).collect()
    }
}
