//! What a driver tells of its compiled code, through `VK_KHR_pipeline_executable_properties`.

#![allow(unsafe_code)]

use ash::{khr, vk};
use vulkhlo_core::Result;

use super::driver::Driver;

/// The names and values of a pipeline's statistics, such as its registers and spills. The names are the driver's.
pub(super) fn query(
    driver: &Driver,
    extension: &khr::pipeline_executable_properties::Device,
    pipeline: vk::Pipeline,
) -> Result<Vec<(String, String)>> {
    let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
    // SAFETY: the extension is enabled, and a compute pipeline that captured its statistics has an executable 0.
    let statistics = driver
        .call("read a kernel's statistics", |_| unsafe { extension.get_pipeline_executable_statistics(&info) })?;
    let entry = |statistic: &vk::PipelineExecutableStatisticKHR| {
        // SAFETY: the format says which member of the union is set.
        let value = unsafe {
            match statistic.format {
                vk::PipelineExecutableStatisticFormatKHR::BOOL32 => (statistic.value.b32 != vk::FALSE).to_string(),
                vk::PipelineExecutableStatisticFormatKHR::INT64 => statistic.value.i64.to_string(),
                vk::PipelineExecutableStatisticFormatKHR::FLOAT64 => statistic.value.f64.to_string(),
                _ => statistic.value.u64.to_string(),
            }
        };
        (statistic.name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(), value)
    };
    Ok(statistics.iter().map(entry).collect())
}
