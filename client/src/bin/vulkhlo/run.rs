//! `vulkhlo run`.

use std::path::PathBuf;

use vulkhlo::distributed::CommunicationBackend;
use vulkhlo::{PjRtBuffer, Result, Signature, XlaComputation};
use vulkhlo_core::files::Format;
use vulkhlo_core::ir::Tensor;

use crate::options::{DeviceChoice, GradOption};
use crate::tune::TuneOption;
use crate::{inputs, onnx, ranks};

/// Runs a module on arrays from files, and writes its results to a file
#[derive(clap::Args)]
pub struct Run {
    /// HLO (text, proto or text proto), StableHLO (text, bytecode or jax.export's form) or an ONNX model
    module: PathBuf,

    /// An .npz, .npy, .safetensors or .gguf file; may be repeated. arr_0, arr_1, ... bind by position, other keys by name
    #[arg(long, short, value_name = "FILE")]
    inputs: Vec<PathBuf>,

    /// The .npz, .npy or .safetensors file for the results, as arr_0, arr_1, ...
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,

    /// What computes
    #[arg(long, value_name = "auto|vulkan[:N]|interpreter", default_value = "auto")]
    device: DeviceChoice,

    /// Runs the module on this many ranks. Every input and output then has a leading axis of that length
    #[arg(long, value_name = "N", value_parser = ranks::parse_count, conflicts_with = "tune")]
    ranks: Option<usize>,

    /// What the ranks are
    #[arg(long, value_name = "threads|processes|mpi", default_value = "threads", requires = "ranks")]
    comm: CommunicationBackend,

    #[command(flatten)]
    grad: GradOption,

    #[command(flatten)]
    tune: TuneOption,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let format = Format::of_path(&self.output)?;
        let (computation, weights) = match onnx::open(&self.module)? {
            Some(model) if self.ranks.is_none() && !self.tune.is_given() && !self.grad.is_given() => {
                return self.write(format, onnx::run(model, &self.inputs, self.device)?);
            }
            Some(model) => self.grad.apply_to_model(&model)?,
            None => (self.grad.apply(XlaComputation::from_file(&self.module)?)?, Vec::new()),
        };
        let signature = Signature::of(computation.module()?);
        format.check(&signature.outputs.iter().map(|ty| ty.element).collect::<Vec<_>>())?;

        let arguments = inputs::read(&self.inputs, &signature, &weights)?;
        let results = match self.ranks {
            None => self.run_alone(&computation, &signature, arguments)?,
            Some(ranks) => {
                let job = ranks::Job {
                    computation: &computation,
                    signature: &signature,
                    device: self.device,
                    ranks,
                    backend: self.comm,
                };
                let Some(results) = job.run(arguments)? else { return Ok(()) };
                results
            }
        };
        self.write(format, results)
    }

    fn write(&self, format: Format, results: Vec<Tensor>) -> Result<()> {
        let named: Vec<_> = results.into_iter().enumerate().map(|(i, tensor)| (format!("arr_{i}"), tensor)).collect();
        format.write(&self.output, &named)?;
        let written = inputs::shorten(named.iter().map(|(key, tensor)| format!("{key} {}", tensor.ty())));
        crate::note(format_args!("wrote {}: {written}", self.output.display()));
        Ok(())
    }

    fn run_alone(
        &self,
        computation: &XlaComputation,
        signature: &Signature,
        arguments: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let sizes = inputs::check(&arguments, signature)?;
        let client = self.device.client()?;
        self.tune.apply(&client, computation, &sizes)?;
        let executable = client.compile(computation)?;
        let results = executable.execute_b(&inputs::upload(arguments, executable.device())?)?;
        results.into_iter().flatten().map(|buffer: PjRtBuffer| buffer.to_tensor()).collect()
    }
}
