//! What a program costs, and its plan as text.

use vulkhlo::{Error, Result, SymbolValues};

use crate::abi::{Address, NamedValue, args};
use crate::device;
use crate::program::Source;

pub fn cost(args: &mut args::Executable_GetCostAnalysis) -> Result<()> {
    let executable = args.executable.get()?;
    if executable.cost.get().is_none() {
        let (loaded, device) = (executable.loaded()?, device::vulkan(executable.placement.compiles_on.inner())?);
        let cost = device
            .plan_unless_kept(loaded.module(), loaded.kept_plan().cloned())?
            .plan
            .cost(&SymbolValues::default())?;
        let _ = executable
            .cost
            .set([NamedValue::float("flops", cost.flops), NamedValue::float("bytes accessed", cost.bytes)]);
    }
    let properties = executable.cost.wait();
    args.num_properties.set(properties.len())?;
    args.properties.set(Address::new(properties.as_ptr()))
}

/// The plan of a serialized executable.
pub fn plan_text(serialized: &[u8]) -> Result<String> {
    let device = device::all_local().into_iter().next().ok_or_else(|| Error::invalid("there is no client"))?;
    let (source, kept) = Source::deserialize(serialized)?;
    Ok(device::vulkan(device.inner())?.plan_unless_kept(&source.read()?.module, kept)?.plan.to_string())
}
