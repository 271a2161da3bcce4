//! `vulkhlo bench`.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use vulkhlo::onnx::Model;
use vulkhlo::{
    DeviceOptions, PjRtBuffer, PjRtClient, PjRtLoadedExecutable, Result, Signature, SymbolValues, XlaComputation,
};
use vulkhlo_core::collectives::Alone;
use vulkhlo_core::ir::{Tensor, TensorType};
use vulkhlo_onnx::Runner;

use crate::options::{DeviceChoice, GradOption, parse_sizes};
use crate::profile::{self, ProfileOptions};
use crate::tune::TuneOption;
use crate::{elided, inputs, onnx};

/// Unless `--runs` is given, a module runs this many times at least, and until this much time has passed.
const MIN_RUNS: usize = 3;
const MIN_TIME: Duration = Duration::from_secs(1);

/// Times a module: its first result, and whole executions with the inputs already on the device
#[derive(clap::Args)]
pub struct Bench {
    /// The module, as for `run`
    module: PathBuf,

    /// The inputs, as for `run`. Without them, floats are random and integers are 0
    #[arg(long, short, value_name = "FILE")]
    inputs: Vec<PathBuf>,

    /// Symbolic sizes, if no inputs are given. They fix an ONNX model's named axes
    #[arg(long, value_name = "NAME=SIZE,...", value_parser = parse_sizes, conflicts_with = "inputs")]
    set: Option<SymbolValues>,

    /// What computes
    #[arg(long, value_name = "auto|vulkan[:N]|interpreter", default_value = "auto")]
    device: DeviceChoice,

    /// How many executions to time [default: as many as take a second, and 3 at least]
    #[arg(long, value_name = "N")]
    runs: Option<std::num::NonZeroUsize>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    profile: ProfileOptions,

    #[command(flatten)]
    grad: GradOption,

    #[command(flatten)]
    tune: TuneOption,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let mut options = DeviceOptions::from_env()?;
        options.cache_dir = options.cache_dir.filter(|_| self.tune.is_given());
        let client = self.device.client_with(&options)?;

        // The first result's clock stops only while the inputs are read and copied to the device.
        let (model, opening) = timed(|| onnx::open(&self.module))?;
        let model = model.map(|model| model.with_sizes(&self.set.clone().unwrap_or_default())).transpose()?;
        let ((computation, weights), reading) = match model {
            Some(model) if !self.tune.is_given() && !self.grad.is_given() => {
                return self.time_model(client, model, opening);
            }
            Some(model) => timed(|| self.grad.apply_to_model(&model))?,
            None => timed(|| {
                let read =
                    XlaComputation::from_file(&self.module).or_else(|error| elided::made_up(&self.module, error));
                Ok((self.grad.apply(read?)?, Vec::new()))
            })?,
        };
        let signature = Signature::of(computation.module()?);
        let tensors = self.arguments(&signature, &weights)?;
        let sizes = inputs::check(&tensors, &signature)?;
        self.tune.apply(&client, &computation, &sizes)?;
        let (executable, compiling) = timed(|| client.compile(&computation))?;
        executable.check_runs_alone()?;
        let buffers = inputs::upload(tensors, executable.device())?;
        let first_result = opening + reading + compiling + time_execution(&executable, &buffers)?;
        let times = self.repeat(|| time_execution(&executable, &buffers))?;
        let stage = (Rc::new(executable), buffers.into_iter().map(Rc::new).collect());
        self.report(&computation.name(), first_result, &times, &[stage])
    }

    /// Times a model as a session runs it. Its first result includes the upload of its weights.
    fn time_model(&self, client: PjRtClient, model: Model, reading: Duration) -> Result<()> {
        let tensors = self.arguments(&onnx::signature(&model), &[])?;
        let buffers: Vec<_> = inputs::upload(tensors, client.devices()[0])?.into_iter().map(Rc::new).collect();
        buffers.iter().try_for_each(|buffer| buffer.wait())?;
        let runner = Runner::new(model, onnx::Recorder(client, Default::default()));
        let run = || {
            runner.backend().1.take();
            timed(|| runner.run(&Vec::from_iter(&buffers))?.iter().try_for_each(|it| it.wait())).map(|((), time)| time)
        };
        let (first_result, times) = (reading + run()?, self.repeat(run)?);
        self.report(runner.model().name(), first_result, &times, &runner.backend().1.take())
    }

    /// The times of as many runs as are wanted, from the shortest.
    fn repeat(&self, run: impl Fn() -> Result<Duration>) -> Result<Vec<Duration>> {
        let (mut times, start) = (Vec::new(), Instant::now());
        while self.runs.map_or(times.len() < MIN_RUNS || start.elapsed() < MIN_TIME, |n| times.len() < n.get()) {
            times.push(run()?);
        }
        times.sort();
        Ok(times)
    }

    fn report(&self, name: &str, first_result: Duration, times: &[Duration], stages: &[onnx::Stage]) -> Result<()> {
        let profiles =
            stages.iter().filter_map(|(executable, buffers)| self.profile.measure(executable, buffers).transpose());
        let profiles = profiles.collect::<Result<Vec<_>>>()?;
        let (min, median) = (milliseconds(times[0]), milliseconds(times[times.len() / 2]));
        // Tuning leaves its kernels compiled, so the result after it is not a first one.
        let first_result = (!self.tune.is_given()).then_some(milliseconds(first_result));
        let device = stages[0].0.device().kind();
        if !self.json {
            let first_result = first_result.map_or(String::new(), |time| format!("first result  {time:.3} ms\n"));
            let table: String = profiles.iter().map(|profile| format!("\n{profile}\n")).collect();
            return crate::print(format!(
                "device        {device}\n{first_result}\
                 execution     {min:.3} ms at best, {median:.3} ms median, of {} runs\n{table}",
                times.len()
            ));
        }
        let (mut kernels, mut arena_bytes) = (None, None);
        for (executable, buffers) in stages {
            let Some(vulkan) = executable.vulkan()? else { continue };
            let sizes = executable.signature().bind(&Vec::from_iter(buffers.iter().map(|buffer| buffer.ty())))?;
            *kernels.get_or_insert(0) += vulkan.kernel_count();
            *arena_bytes.get_or_insert(0) += vulkan.arena_bytes(&sizes)?;
        }
        let report = serde_json::json!({
            "version": 1,
            "module": name,
            "device": device,
            "first_result_ms": first_result,
            "min_ms": min,
            "median_ms": median,
            "runs": times.len(),
            "kernels": kernels,
            "arena_bytes": arena_bytes,
            "profile": (!profiles.is_empty()).then(|| profile::to_json(&profiles)),
        });
        crate::print(format!("{report}\n"))
    }

    fn arguments(&self, signature: &Signature, defaults: &[Tensor]) -> Result<Vec<Tensor>> {
        if !self.inputs.is_empty() {
            return inputs::read(&self.inputs, signature, defaults);
        }
        let (sizes, mut random) = (self.set.clone().unwrap_or_default(), fastrand::Rng::with_seed(0));
        let open = signature.inputs[..signature.inputs.len() - defaults.len()].iter();
        open.map(|input| made_up(&input.ty, &sizes, &mut random)).chain(defaults.iter().cloned().map(Ok)).collect()
    }
}

/// Floats spread evenly from -1 to 1, or over all 4-bit values, or else zeros, which are valid as indices.
fn made_up(ty: &TensorType, sizes: &SymbolValues, random: &mut fastrand::Rng) -> Result<Tensor> {
    let dims = ty.eval(sizes).map_err(|error| error.help("give --inputs, or the sizes with --set NAME=SIZE"))?;
    let (mut tensor, part) = (Tensor::zeros(ty.element, dims)?, ty.element.real());
    if part.is_packed() && part.is_float() {
        random.fill(tensor.data_mut());
        tensor.clear_padding();
    } else if let Some(format) = part.format() {
        for bytes in tensor.data_mut::<u8>().chunks_exact_mut(part.bytes()) {
            bytes.copy_from_slice(&format.encode(random.f64() * 2.0 - 1.0).to_le_bytes()[..part.bytes()]);
        }
    }
    Ok(tensor)
}

/// One whole execution. Nothing is donated, so that each starts from the same inputs.
fn time_execution(executable: &PjRtLoadedExecutable, buffers: &[PjRtBuffer]) -> Result<Duration> {
    let arguments: Vec<_> = buffers.iter().collect();
    buffers.iter().try_for_each(PjRtBuffer::wait)?;
    let (outputs, queuing) = timed(|| executable.run(executable.device(), &arguments, &|_| false, &mut Alone))?;
    timed(|| outputs.iter().try_for_each(PjRtBuffer::wait)).map(|((), waiting)| queuing + waiting)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed()))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
