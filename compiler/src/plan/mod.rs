//! What the compiler hands to the runtime: buffers, kernels, and the steps that run the kernels on the buffers.
//!
//! A plan says nothing of addresses, bindings or barriers: the runtime derives them from the steps. Sizes are
//! [`Dim`]s, so one plan serves every value of its symbols.

mod check;
mod cost;
mod lifetimes;
mod print;
mod reuse;
mod stored;

use std::collections::HashSet;
use std::ops::Index;
use std::sync::Arc;

use vulkhlo_core::ir::{Alias, Constraint, Op, Tensor, TensorType};
use vulkhlo_core::{Dim, Result, Symbol, SymbolValues, id};

pub use self::check::check;
pub use self::cost::Cost;
pub use self::lifetimes::lifetimes;
pub use self::reuse::reuse_outputs;
use crate::shader::Kernel;
use crate::shader::spirv::{self, Layout};
use crate::target::Target;

/// Every allocation's offset and size are multiples of this: the coarsest alignment that a device may ask of a binding.
pub const ALIGNMENT: usize = 256;

id! {
    /// One of [`Plan::buffers`].
    #[derive(serde::Serialize, serde::Deserialize)]
    BufferId
}
id! {
    /// One of [`Plan::kernels`].
    #[derive(serde::Serialize, serde::Deserialize)]
    KernelId
}

/// A whole program, ready for a device. It prints as its buffers and steps, and with `{:#}` its kernels too.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Plan {
    /// The module's name.
    pub name: String,
    /// The types of the inputs, with tuples flattened. They bind the symbols.
    pub inputs: Vec<TensorType>,
    /// The outputs. Each is a buffer of its own, at home in [`Home::Output`] or [`Home::Donated`].
    #[doc(hidden)]
    pub outputs: Vec<(TensorType, BufferId)>,
    /// Every buffer that a step names.
    #[doc(hidden)]
    pub buffers: Vec<Buffer>,
    /// Every kernel that a step names.
    #[doc(hidden)]
    pub kernels: Vec<Kernel>,
    /// What to do, in order.
    #[doc(hidden)]
    pub steps: Vec<Step>,
    /// What the symbols must satisfy.
    #[doc(hidden)]
    pub constraints: Vec<Constraint>,
    /// The inputs that the module offers for donation.
    #[doc(hidden)]
    pub aliases: Vec<Alias>,
}

/// A run of bytes on the device.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Buffer {
    /// Its size. It does not depend on the symbol of a [`Step::Repeat`].
    pub bytes: Dim,
    /// Where it lives.
    pub home: Home,
    /// For messages and pictures.
    #[serde(with = "vulkhlo_core::shared")]
    pub name: Arc<str>,
}

/// Where a buffer lives.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Home {
    /// It is this input, and is never written.
    Input(usize),
    /// It is made for each execution and handed to the caller.
    Output,
    /// It starts as the contents of this input, is written in place, and may be an output. It takes over the
    /// input's memory if the caller donates that, and starts as a copy otherwise.
    Donated(usize),
    /// It is uploaded once, and is never written.
    Constant(#[serde(with = "stored::constant")] Tensor),
    /// It lives in the arena, from its first use to its last.
    Arena,
}

/// Some bytes of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct View {
    /// The buffer.
    pub buffer: BufferId,
    /// Where they start, in bytes. A dispatch works on a copy of a view that does not start at a multiple of 16.
    pub offset: Dim,
    /// How many there are.
    pub bytes: Dim,
}

/// What a profile says about a dispatch.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct KernelInfo {
    /// The kind of kernel, such as `matmul`.
    pub label: String,
    /// The schedule that it was written with, as text. It is empty where there was no choice.
    pub schedule: String,
    /// The names of the instructions that are fused into it.
    #[serde(with = "stored::names")]
    pub ops: Vec<Arc<str>>,
    /// The arithmetic of one dispatch.
    pub flops: Dim,
    /// The most that it touches of its buffers.
    pub bytes: Dim,
    /// About how many instructions one dispatch takes, summed over its invocations.
    pub effort: Dim,
}

impl KernelInfo {
    /// A kernel of which nothing is known but its kind.
    pub fn new(label: &str) -> Self {
        let (schedule, ops) = Default::default();
        Self { label: label.into(), schedule, ops, flops: Dim::ZERO, bytes: Dim::ZERO, effort: Dim::ZERO }
    }
}

/// One run of a kernel. It is skipped when a count of groups is 0.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Dispatch {
    /// The kernel.
    pub kernel: KernelId,
    /// One view for each of its slots.
    pub views: Vec<View>,
    /// Its push constants. Each must fit 32 bits, signed or unsigned.
    pub params: Vec<Dim>,
    /// The number of workgroups along each axis.
    pub groups: [Dim; 3],
    /// For profiles.
    #[serde(with = "vulkhlo_core::shared")]
    pub info: Arc<KernelInfo>,
}

impl Dispatch {
    /// The layout that it is likely to have, if its symbolic views are small.
    pub fn usual_layout(&self, target: &Target) -> Layout {
        Layout::usual(self.views.iter().map(|view| view.bytes.as_constant().unwrap_or(0) as u64), target)
    }

    /// The sizes that a kernel may need as push constants to run this one inside it.
    pub(crate) fn symbolic_sizes(&self) -> impl Iterator<Item = Dim> {
        let sizes = self.params.iter().chain(&self.groups[..1]).filter(|size| size.as_constant().is_none());
        sizes.flat_map(|size| size.symbols().into_iter().map(Dim::from).chain([size.clone()]))
    }
}

/// One thing to do.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Step {
    /// Runs a kernel.
    Dispatch(Dispatch),
    /// Copies bytes between views of one size that do not overlap.
    Copy {
        /// The source.
        from: View,
        /// The destination.
        to: View,
    },
    /// `for (symbol = start; symbol < end; symbol = next) body`, unrolled while recording, with no round trip to
    /// the device. The symbol may appear in the body's parameters, groups and views.
    Repeat {
        /// The counter.
        symbol: Symbol,
        /// Its first value.
        start: Dim,
        /// The loop ends when the counter is at least this.
        end: Dim,
        /// Its next value, which must be greater.
        next: Dim,
        /// What to repeat.
        body: Vec<Step>,
    },
    /// Runs `condition`, then `body` and all again if the flag is set.
    While {
        /// The steps that write the flag.
        condition: Vec<Step>,
        /// One `pred` byte.
        flag: View,
        /// What to repeat.
        body: Vec<Step>,
    },
    /// Runs one branch. A `pred` takes branch 0 when true and 1 otherwise; an `s32` out of range takes the last.
    Switch {
        /// A `pred` or an `s32`.
        selector: View,
        /// Whether the selector is a `pred`.
        is_pred: bool,
        /// The branches.
        branches: Vec<Vec<Step>>,
    },
    /// Runs one of two versions of the same work. It is chosen while recording: see [`Step::version`].
    BySize {
        /// What decides.
        size: Dim,
        /// The steps where the size is 1, and those for any other.
        branches: [Vec<Step>; 2],
    },
    /// Hands tensors to the host, and takes its results.
    Host {
        /// `Collective`, `Callback`, `ReplicaId`, `PartitionId` or `RunNumber`.
        #[serde(with = "stored::host_op")]
        op: Op,
        /// What it reads.
        operands: Vec<(View, TensorType)>,
        /// What it writes.
        results: Vec<(View, TensorType)>,
    },
}

impl Step {
    /// The lists of steps that it runs.
    pub fn bodies(&self) -> Vec<&[Step]> {
        match self {
            Self::Dispatch(_) | Self::Copy { .. } | Self::Host { .. } => Vec::new(),
            Self::Repeat { body, .. } => vec![body],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Switch { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
            Self::BySize { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
        }
    }

    /// The branch that a [`Step::BySize`] takes at these values.
    pub fn version<'a>(size: &Dim, branches: &'a [Vec<Step>; 2], values: &SymbolValues) -> Result<&'a [Step]> {
        Ok(&branches[usize::from(size.eval(values)? != 1)])
    }
}

/// Every step once, at any depth, in the order in which they are written.
pub fn walk(steps: &[Step]) -> impl Iterator<Item = &Step> {
    let mut stack: Vec<&Step> = steps.iter().rev().collect();
    std::iter::from_fn(move || {
        let step = stack.pop()?;
        stack.extend(step.bodies().into_iter().flatten().rev());
        Some(step)
    })
}

impl Plan {
    /// How many different kernels it runs.
    pub fn kernel_count(&self) -> usize {
        self.first_dispatches().count()
    }

    /// How many dispatches it has, counting those of a loop once.
    pub fn dispatch_count(&self) -> usize {
        self.dispatches().count()
    }

    /// A SPIR-V module for each kernel, in the order of their first dispatches, for the target that the plan was made
    /// for. A kernel reaches its buffers through a table of addresses if the target has those. Otherwise they have a
    /// binding each, or share one if the target has too few.
    pub fn spirv(&self, target: &Target) -> Result<Vec<Vec<u32>>> {
        self.first_dispatches().map(|it| spirv::emit(&self[it.kernel], &it.usual_layout(target), target)).collect()
    }
}

#[doc(hidden)]
impl Plan {
    /// Every dispatch once, at any depth.
    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        walk(&self.steps).filter_map(|step| if let Step::Dispatch(dispatch) = step { Some(dispatch) } else { None })
    }

    /// The first dispatch of each kernel.
    pub fn first_dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        let mut seen = HashSet::new();
        self.dispatches().filter(move |dispatch| seen.insert(dispatch.kernel))
    }

    /// Adds a buffer.
    pub fn add_buffer(&mut self, bytes: impl Into<Dim>, home: Home, name: impl Into<Arc<str>>) -> BufferId {
        self.buffers.push(Buffer { bytes: bytes.into(), home, name: name.into() });
        BufferId::new(self.buffers.len() - 1)
    }

    /// Adds a kernel. Equal kernels share a pipeline, whether or not they share an id.
    pub fn add_kernel(&mut self, kernel: Kernel) -> KernelId {
        self.kernels.push(kernel);
        KernelId::new(self.kernels.len() - 1)
    }

    /// The view of all of a buffer.
    pub fn whole(&self, buffer: BufferId) -> View {
        View { buffer, offset: Dim::ZERO, bytes: self[buffer].bytes.clone() }
    }
}

impl Index<BufferId> for Plan {
    type Output = Buffer;
    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.index()]
    }
}

impl Index<KernelId> for Plan {
    type Output = Kernel;
    fn index(&self, id: KernelId) -> &Kernel {
        &self.kernels[id.index()]
    }
}
