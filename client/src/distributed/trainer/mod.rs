//! Data-parallel training: every rank has the whole model, and a part of each batch.

mod buckets;
mod checkpoint;
mod optimizer;

use std::sync::mpsc;
use std::{fmt, panic, thread};

use buckets::{Bucket, Handover};
pub use optimizer::Optimizer;
use vulkhlo_comm::{Communicator, ReduceOp};
use vulkhlo_core::ir::Tensor;
use vulkhlo_core::{Error, Literal, Result, XlaComputation};

use super::communication_error;
use crate::{PjRtBuffer, PjRtClient, PjRtLoadedExecutable};

/// How the ranks' losses and gradients are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregation {
    /// Their sum, for a loss that is a sum over the examples.
    Sum,
    /// Their mean, for a loss that is a mean over batches of one size.
    Average,
    /// Their mean, weighted by the size of each rank's batch: the mean over all examples, however they are shared out.
    WeightedAverage,
}

/// The settings of a [`Trainer`], which must be the same on all ranks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TrainerOptions {
    /// The rule that updates the parameters.
    pub optimizer: Optimizer,
    /// The size of its steps, until [`Trainer::set_learning_rate`].
    pub learning_rate: f32,
    /// By default, [`Aggregation::WeightedAverage`].
    pub aggregation: Aggregation,
    /// Gradients are exchanged as soon as this many bytes of them are computed. By default, 4 MiB.
    pub bucket_bytes: usize,
}

impl TrainerOptions {
    /// The default settings for an optimizer.
    pub fn new(optimizer: Optimizer, learning_rate: f32) -> Self {
        Self { optimizer, learning_rate, aggregation: Aggregation::WeightedAverage, bucket_bytes: 4 << 20 }
    }
}

/// One rank of a data-parallel training. All ranks must make the same calls.
///
/// The computation takes the parameters, then the arrays of a batch. It returns the loss, then a gradient for each
/// parameter. Gradients are exchanged in `f32`, in buckets, while the rest are still being computed. A step that
/// fails in the computation or the exchange leaves the parameters as they were.
///
/// ```
/// use vulkhlo::distributed::{CommunicationBackend, Communicator, Optimizer, Trainer, TrainerOptions};
/// use vulkhlo::{ElementType, Literal, PjRtClient, XlaBuilder};
///
/// // The number that is nearest to all ranks' points.
/// let builder = XlaBuilder::new("nearest");
/// let guess = builder.parameter(0, ElementType::F32, &[], "guess")?;
/// let error = (guess - builder.parameter(1, ElementType::F32, &[2], "points")?)?;
/// let loss = (&error * &error)?.reduce_mean(&[0], false)?;
/// let gradient = (&error + &error)?.reduce_mean(&[0], false)?;
/// let computation = builder.tuple(&[loss, gradient])?.build()?;
///
/// let comm = Communicator::from_env(CommunicationBackend::Processes)?;
/// let options = TrainerOptions::new(Optimizer::sgd(0.0), 0.5);
/// let mut trainer = Trainer::new(&PjRtClient::cpu()?, comm, &computation, &[("guess", Literal::scalar(0f32))], options)?;
/// assert_eq!(trainer.step(&[Literal::vec1(&[1f32, 3.0])])?, 5.0);
/// assert_eq!(trainer.parameters()[0].to_literal_sync()?.to_vec::<f32>()?, [2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Trainer {
    comm: Communicator,
    options: TrainerOptions,
    names: Vec<String>,
    buckets: Vec<Bucket>,
    gradients: PjRtLoadedExecutable,
    update: PjRtLoadedExecutable,
    /// The parameters, then as many buffers again for each thing that the optimizer remembers.
    state: Vec<PjRtBuffer>,
    steps: u64,
}

/// What all ranks found in one step, each rank's part multiplied by its weight.
struct Totals {
    buckets: Vec<Tensor>,
    loss: f64,
    weight: f64,
}

impl Trainer {
    /// Compiles the computation for this rank's device. All ranks start from the `parameters` of rank 0, whose names
    /// are their keys in a checkpoint.
    pub fn new(
        client: &PjRtClient,
        mut comm: Communicator,
        computation: &XlaComputation,
        parameters: &[(impl AsRef<str>, Literal)],
        options: TrainerOptions,
    ) -> Result<Self> {
        let device = client.device_for(&comm);
        let names: Vec<String> = parameters.iter().map(|(name, _)| name.as_ref().to_owned()).collect();
        let prepare = || {
            checkpoint::check_names(&names)?;
            let mut tensors =
                parameters.iter().map(|(_, literal)| literal.tensor().cloned()).collect::<Result<Vec<_>>>()?;
            let (module, buckets) =
                buckets::hand_over_gradients(computation.module()?, &names, &tensors, options.bucket_bytes)?;
            let gradients = client.compile_for(&module.into(), Some(&device))?;
            let update = client.compile_for(&options.optimizer.update(&tensors, &buckets)?, Some(&device))?;
            tensors.extend(options.optimizer.first_memory(&tensors)?);
            Ok((tensors, buckets, gradients, update))
        };
        let (tensors, buckets, gradients, update) = prepare().inspect_err(|error: &Error| comm.abort(error))?;
        let mut trainer = Self { comm, options, names, buckets, gradients, update, state: Vec::new(), steps: 0 };
        trainer.adopt(tensors)?;
        Ok(trainer)
    }

    /// Takes one step on this rank's part of a batch, and returns the loss of all ranks before it. In a weighted
    /// average, this rank counts as much as the first axis of `batch[0]` is long.
    pub fn step(&mut self, batch: &[Literal]) -> Result<f32> {
        let examples = batch.first().and_then(|first| first.tensor().ok()?.dims().first().copied());
        let weight = if self.options.aggregation == Aggregation::WeightedAverage { examples.unwrap_or(1) } else { 1 };
        self.step_weighted(batch, weight as f32)
    }

    /// [`step`](Self::step) with a weight of this rank's choosing, such as its number of tokens. Its loss and gradients
    /// are multiplied by that; with 0 they are left out, even if they are NaN.
    pub fn step_weighted(&mut self, batch: &[Literal], weight: f32) -> Result<f32> {
        let totals = self.compute_and_exchange(batch, weight).inspect_err(|error| self.comm.abort(error))?;
        let divisor = match self.options.aggregation {
            Aggregation::Sum => 1.0,
            Aggregation::Average => self.comm.world_size() as f64,
            Aggregation::WeightedAverage => totals.weight,
        };
        if divisor == 0.0 {
            return Err(Error::invalid("the batch is empty on every rank"));
        }
        self.apply(totals.buckets, divisor).inspect_err(|error| self.comm.abort(error))?;
        Ok((totals.loss / divisor) as f32)
    }

    /// The parameters, the same on all ranks. The next step uses these buffers up.
    pub fn parameters(&self) -> &[PjRtBuffer] {
        &self.state[..self.names.len()]
    }

    /// The number of steps taken, those before a resume included.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Sets the size of the following steps.
    pub fn set_learning_rate(&mut self, learning_rate: f32) {
        self.options.learning_rate = learning_rate;
    }

    /// The communicator, for this rank's number and for exchanges of your own.
    pub fn communicator(&mut self) -> &mut Communicator {
        &mut self.comm
    }

    /// Makes rank 0's tensors the state of all ranks.
    fn adopt(&mut self, tensors: Vec<Tensor>) -> Result<()> {
        let share = |mut tensor: Tensor| {
            self.comm.broadcast(tensor.data_mut::<u8>(), 0).map_err(communication_error)?;
            PjRtBuffer::from_tensor(self.gradients.device(), &tensor)
        };
        let state = tensors.into_iter().map(share).collect::<Result<_>>();
        self.state = state.inspect_err(|error| self.comm.abort(error))?;
        Ok(())
    }

    fn compute_and_exchange(&mut self, batch: &[Literal], weight: f32) -> Result<Totals> {
        if !(weight >= 0.0 && weight.is_finite()) {
            return Err(Error::invalid(format!("a batch cannot have the weight {weight}")));
        }
        let device = self.gradients.device();
        let batch =
            batch.iter().map(|array| PjRtBuffer::from_tensor(device, array.tensor()?)).collect::<Result<Vec<_>>>()?;
        let arguments: Vec<_> = self.state[..self.names.len()].iter().chain(&batch).collect();
        let (comm, (sender, computed)) = (&mut self.comm, mpsc::channel());
        let mut handover = Handover { rank: comm.rank() as u32, sender };
        let (outputs, buckets) = thread::scope(|scope| {
            let exchange =
                || computed.into_iter().map(|bucket| sum_over_ranks(comm, bucket, weight)).collect::<Result<Vec<_>>>();
            let exchanging = thread::Builder::new().spawn_scoped(scope, exchange)?;
            let outputs = self.gradients.run(device, &arguments, &|_| false, &mut handover);
            drop(handover);
            let buckets = exchanging.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
            Ok::<_, Error>((outputs?, buckets))
        })?;
        let loss = if weight == 0.0 { 0.0 } else { outputs[0].to_tensor()?.data::<f32>()[0] };
        let mut sums = [f64::from(loss) * f64::from(weight), weight.into()];
        comm.all_reduce(&mut sums, ReduceOp::Sum).map_err(communication_error)?;
        Ok(Totals { buckets, loss: sums[0], weight: sums[1] })
    }

    fn apply(&mut self, buckets: Vec<Tensor>, divisor: f64) -> Result<()> {
        let scalars = self.options.optimizer.scalars(self.steps + 1, self.options.learning_rate, divisor)?;
        let upload = |tensor: Tensor| PjRtBuffer::from_tensor(self.update.device(), &tensor);
        let inputs = buckets.into_iter().chain([scalars]).map(upload).collect::<Result<Vec<_>>>()?;
        self.state = self.update.execute_b(&self.state.iter().chain(&inputs).collect::<Vec<_>>())?.remove(0);
        self.steps += 1;
        Ok(())
    }
}

fn sum_over_ranks(comm: &mut Communicator, mut bucket: Tensor, weight: f32) -> Result<Tensor> {
    let values = bucket.data_mut::<f32>();
    if weight == 0.0 {
        values.fill(0.0);
    } else if weight != 1.0 {
        values.iter_mut().for_each(|value| *value *= weight);
    }
    comm.all_reduce(values, ReduceOp::Sum).map_err(communication_error)?;
    Ok(bucket)
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parameters, buckets) = (self.names.len(), self.buckets.len());
        write!(f, "Trainer({parameters} parameters in {buckets} buckets, step {}, {:?})", self.steps, self.comm)
    }
}
