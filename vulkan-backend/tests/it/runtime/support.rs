//! Devices, and a small language of plans over 32-bit words.

use std::sync::Arc;

use vulkhlo_compiler::plan::{BufferId, Dispatch, Home, KernelInfo, Step, View};
use vulkhlo_compiler::shader::Builder;
use vulkhlo_core::collectives::{Alone, Collectives};
use vulkhlo_core::ir::{Collective, Element, Op, Tensor, TensorType, Type};
use vulkhlo_core::{Dim, Error, Result};
use vulkhlo_vulkan::{Device, DeviceBuffer, DeviceOptions, Executable, Feature, ForcedProfile, Plan, Target};

const WORKGROUP: u32 = 16;

/// Options that validate, whatever the environment says.
pub fn options(profile: Option<ForcedProfile>) -> DeviceOptions {
    let mut options = DeviceOptions::default();
    options.validate = true;
    options.profile = profile;
    options
}

pub fn open(options: &DeviceOptions) -> Device {
    Device::open_with(0, options).unwrap()
}

/// A device that maps its memory if it can, and one that stages.
pub fn both_devices() -> [Device; 2] {
    [None, Some(ForcedProfile::Discrete)].map(|profile| open(&options(profile)))
}

/// A device that stages, without these features.
pub fn discrete_without(disabled: &[Feature]) -> Device {
    let mut options = options(Some(ForcedProfile::Discrete));
    options.disabled = disabled.to_vec();
    open(&options)
}

pub fn upload(device: &Device, words: &[u32]) -> DeviceBuffer {
    DeviceBuffer::from_bytes(device, Element::U32, vec![words.len()], bytemuck::cast_slice(words)).unwrap()
}

pub fn download(buffer: &DeviceBuffer) -> Vec<u32> {
    buffer.to_tensor().unwrap().data().to_vec()
}

/// The first output for one borrowed input.
pub fn run(executable: &Executable, input: &[u32]) -> Vec<u32> {
    download(&executable.execute([&upload(executable.device(), input)], &mut Alone).unwrap()[0])
}

pub fn words_type(count: impl Into<Dim>) -> TensorType {
    TensorType::new(Element::U32, [count.into()])
}

/// `count` words of a buffer, from `first` on.
pub fn view(buffer: BufferId, first: impl Into<Dim>, count: impl Into<Dim>) -> View {
    View { buffer, offset: first.into() * 4, bytes: count.into() * 4 }
}

/// Writes plans.
pub struct Planner {
    pub plan: Plan,
    target: Target,
}

impl Planner {
    pub fn new(device: &Device) -> Self {
        Self { plan: Plan { name: "test".into(), ..Plan::default() }, target: device.target().clone() }
    }

    pub fn buffer(&mut self, words: impl Into<Dim>, home: Home) -> View {
        let (words, name) = (words.into(), format!("buffer{}", self.plan.buffers.len()));
        view(self.plan.add_buffer(&words * 4, home, name), 0, words)
    }

    /// The next input, at home in `Home::Input` or `Home::Donated`.
    pub fn input(&mut self, words: impl Into<Dim>, home: fn(usize) -> Home) -> View {
        let words = words.into();
        self.plan.inputs.push(words_type(&words));
        self.buffer(words, home(self.plan.inputs.len() - 1))
    }

    pub fn output(&mut self, words: impl Into<Dim>) -> View {
        let output = self.buffer(words, Home::Output);
        self.give(&output);
        output
    }

    /// Makes a whole buffer the next output.
    pub fn give(&mut self, buffer: &View) {
        self.plan.outputs.push((words_type(buffer.bytes.floor_div(4)), buffer.buffer));
    }

    /// `to[i] = constant + 1 * from[0][i] + 3 * from[1][i] + ...`
    pub fn set(&mut self, to: &View, from: &[&View], constant: impl Into<Dim>) -> Step {
        self.mix("set", to, from, constant.into())
    }

    /// `to[i] += constant + 1 * from[0][i] + 3 * from[1][i] + ...`
    pub fn add(&mut self, to: &View, from: &[&View], constant: impl Into<Dim>) -> Step {
        self.mix("add", to, from, constant.into())
    }

    fn mix(&mut self, label: &str, to: &View, from: &[&View], constant: Dim) -> Step {
        let k = Builder::new(&self.target, WORKGROUP);
        let (count, start) = (k.dim(&Dim::symbol("count")), k.dim(&Dim::symbol("constant")));
        let target = k.slot(Element::U32);
        let sources: Vec<_> = from.iter().map(|_| k.slot(Element::U32)).collect();
        let index = k.workgroup_id(0) * WORKGROUP + k.local_id();
        k.when(index.lt(count), || {
            let start = if label == "add" { start + k.load(target, index) } else { start };
            let terms = sources.iter().zip(0u32..).map(|(&source, n)| k.load(source, index) * (2 * n + 1));
            k.store(target, index, terms.fold(start, |sum, term| sum + term));
        });
        let (kernel, sizes) = k.finish().unwrap();
        assert_eq!(sizes, [Dim::symbol("count"), Dim::symbol("constant")]);

        let count = to.bytes.floor_div(4);
        let flops = &count * (2 * from.len());
        let info = KernelInfo { ops: vec!["mix".into()], effort: flops.clone(), flops, ..KernelInfo::new(label) };
        Step::Dispatch(Dispatch {
            kernel: self.plan.add_kernel(kernel),
            views: [to].iter().chain(from).map(|&view| view.clone()).collect(),
            groups: [count.ceil_div(WORKGROUP), Dim::ONE, Dim::ONE],
            params: vec![count, constant],
            info: Arc::new(info),
        })
    }

    pub fn load(mut self, device: &Device, steps: Vec<Step>) -> Executable {
        self.plan.steps = steps;
        Executable::from_plan(device, self.plan).unwrap()
    }
}

/// `for symbol in 0..end`.
pub fn repeat(symbol: &str, end: impl Into<Dim>, body: Vec<Step>) -> Step {
    let next = Dim::symbol(symbol) + 1;
    Step::Repeat { symbol: vulkhlo_core::Symbol::new(symbol), start: Dim::ZERO, end: end.into(), next, body }
}

/// The first byte of a view, as a flag.
pub fn first_byte(view: &View) -> View {
    View { bytes: Dim::ONE, ..view.clone() }
}

/// A call of [`Host`].
pub fn callback(id: u64, to: &View, from: &View) -> Step {
    let ty = words_type(to.bytes.floor_div(4));
    let op = Op::Callback { id, ty: Type::Tensor(ty.clone()) };
    Step::Host { op, operands: vec![(from.clone(), ty.clone())], results: vec![(to.clone(), ty)] }
}

/// Replica 5, partition 6. Its collectives double, and its callbacks reverse, fail, or give the wrong type.
pub struct Host;

impl Host {
    pub const REVERSE: u64 = 0;
    pub const FAIL: u64 = 1;
    pub const WRONG_TYPE: u64 = 2;
}

impl Collectives for Host {
    fn replica_id(&self) -> u32 {
        5
    }

    fn partition_id(&self) -> u32 {
        6
    }

    fn run(&mut self, _: &Collective, mut operand: Tensor, _: &TensorType) -> Result<Tensor> {
        operand.data_mut::<u32>().iter_mut().for_each(|word| *word *= 2);
        Ok(operand)
    }

    fn callback(&mut self, id: u64, mut operands: Vec<Tensor>, _: &[TensorType]) -> Result<Vec<Tensor>> {
        match id {
            Self::REVERSE => operands[0].data_mut::<u32>().reverse(),
            Self::WRONG_TYPE => operands[0] = Tensor::zeros(Element::F32, vec![3])?,
            _ => return Err(Error::invalid("the callback failed")),
        }
        Ok(operands)
    }
}
