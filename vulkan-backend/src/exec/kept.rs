//! Plans that are kept, so that another device or process need not compile the module again.

use vulkhlo_compiler::Plan;
use vulkhlo_core::Result;
use vulkhlo_core::ir::Module;

use crate::device::Device;

/// A module's plan, and what else it was made from.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct KeptPlan {
    /// The target and the tunings.
    pub key: String,
    pub plan: Plan,
}

impl Device {
    /// The plan that was `kept` for this same module, if the device would make it too, and else a new one.
    #[doc(hidden)]
    pub fn plan_unless_kept(&self, module: &Module, kept: Option<KeptPlan>) -> Result<KeptPlan> {
        self.check_pointers()?;
        let key = || format!("{:?}, tunings {:x}", self.target(), self.tunings().fingerprint());
        match kept.filter(|kept| kept.key == key() && self.tune_budget().is_none()) {
            Some(kept) if self.vouches_for(module, &kept.plan)? => Ok(kept),
            // Planning may tune, or turn a feature off, so the key is taken after it.
            _ => self.plan(module).map(|plan| KeptPlan { key: key(), plan }),
        }
    }
}
