//! `vulkhlo run --ranks`: every array has a leading axis with an entry for each rank.

use std::env;

use vulkhlo::distributed::comm::{Config, Launcher, MAX_LOCAL_RANKS};
use vulkhlo::distributed::{CommunicationBackend, Communicator, Grid, Replica, communication_error};
use vulkhlo::{Error, PjRtBuffer, Result, Signature, XlaComputation};
use vulkhlo_core::ir::{Element, Tensor};

use crate::inputs;
use crate::options::DeviceChoice;

/// Set in the processes that this command starts, so that they never start more.
const LAUNCHED: &str = "VULKHLO_STARTED_BY_RUN";

pub fn parse_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_LOCAL_RANKS).contains(count));
    count.ok_or_else(|| format!("it must be a number from 1 to {MAX_LOCAL_RANKS}"))
}

pub struct Job<'a> {
    pub computation: &'a XlaComputation,
    pub signature: &'a Signature,
    pub device: DeviceChoice,
    pub ranks: usize,
    pub backend: CommunicationBackend,
}

impl Job<'_> {
    /// The results, if this process is the one to write them.
    pub fn run(&self, arguments: Vec<Tensor>) -> Result<Option<Vec<Tensor>>> {
        Grid::of(self.computation.module()?, self.ranks)?;
        inputs::check(&self.arguments_of(0, &arguments)?, self.signature)?;
        if self.backend == CommunicationBackend::Threads || self.ranks == 1 {
            return self.run_on_threads(&arguments).map(Some);
        }
        let config = Config::from_env().map_err(communication_error)?;
        match config.world_size {
            1 => {
                drop(arguments);
                self.launch().map(|()| None)
            }
            launched if launched == self.ranks => self.run_as_rank(&config, arguments),
            launched => {
                Err(Error::invalid(format!("--ranks is {}, but a launcher has started {launched}", self.ranks)))
            }
        }
    }

    fn arguments_of(&self, rank: usize, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let entry = |(index, all): (usize, &Tensor)| {
            let expected = &self.signature.inputs[index].ty;
            if all.dims().first() != Some(&self.ranks) || all.dims().len() != expected.rank() + 1 {
                let (input, ranks) = (self.signature.describe(index), self.ranks);
                return Err(Error::invalid(format!(
                    "{input} expects {expected} on each of {ranks} ranks, but the input is {}",
                    all.ty()
                ))
                .help("stack the ranks' arrays along a new first axis, as `numpy.stack` does"));
            }
            let (data, dims) = (all.unpacked(), all.dims()[1..].to_vec());
            let bytes = data.len() / self.ranks;
            Tensor::from_unpacked(all.element(), dims, &data[rank * bytes..][..bytes])
        };
        arguments.iter().enumerate().map(entry).collect()
    }

    /// A tensor with an entry like `first` for each rank, which `fill` writes unpacked.
    fn stack(&self, first: &Tensor, mut fill: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<Tensor> {
        let (element, dims, own) = (first.element(), [&[self.ranks], first.dims()].concat(), first.unpacked());
        let (mut all, bytes) =
            (Tensor::zeros(if element.is_packed() { Element::U8 } else { element }, dims)?, own.len());
        all.data_mut()[..bytes].copy_from_slice(&own);
        (1..self.ranks).try_for_each(|rank| fill(rank, &mut all.data_mut()[rank * bytes..][..bytes]))?;
        if element.is_packed() { Tensor::from_unpacked(element, all.dims().to_vec(), all.data()) } else { Ok(all) }
    }

    fn run_on_threads(&self, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        let client = self.device.client()?;
        let executable = client.compile(self.computation)?;
        let devices: Vec<_> = client.devices().into_iter().cycle().take(self.ranks).collect();
        let upload = |(rank, &device)| inputs::upload(self.arguments_of(rank, arguments)?, device);
        let buffers = devices.iter().enumerate().map(upload).collect::<Result<Vec<_>>>()?;
        let lists: Vec<Vec<&PjRtBuffer>> = buffers.iter().map(|list| list.iter().collect()).collect();
        let replicas: Vec<_> = devices.iter().zip(&lists).map(|(&device, args)| Replica { device, args }).collect();
        let outputs = executable.run_replicas(&replicas, &|_| true, None)?;
        let collect = |(index, first): (usize, &PjRtBuffer)| {
            self.stack(&first.to_tensor()?, |rank, entry| {
                entry.copy_from_slice(&outputs[rank][index].to_tensor()?.unpacked());
                Ok(())
            })
        };
        outputs[0].iter().enumerate().map(collect).collect()
    }

    /// Runs this same command once for each rank.
    fn launch(&self) -> Result<()> {
        let launcher = Launcher::new(self.ranks, env::current_exe()?).args(env::args_os().skip(1)).env(LAUNCHED, "1");
        if env::var_os(LAUNCHED).is_some() {
            return Err(Error::invalid("the launcher did not tell this process its rank")
                .help("set VULKHLO_MPIRUN to the `mpirun` of Open MPI or MPICH"));
        }
        let ended = if self.backend == CommunicationBackend::MPI { launcher.run_with_mpi() } else { launcher.run() };
        ended.map_err(communication_error)
    }

    fn run_as_rank(&self, config: &Config, arguments: Vec<Tensor>) -> Result<Option<Vec<Tensor>>> {
        let mut comm = Communicator::connect(self.backend, config).map_err(communication_error)?;
        let own = self.arguments_of(comm.rank(), &arguments)?;
        drop(arguments);
        self.compute_and_collect(&mut comm, own).inspect_err(|error| comm.abort(error))
    }

    fn compute_and_collect(&self, comm: &mut Communicator, arguments: Vec<Tensor>) -> Result<Option<Vec<Tensor>>> {
        let client = self.device.client()?;
        let executable = client.compile_for(self.computation, Some(&client.device_for(comm)))?;
        let outputs = executable.execute_rank_b(comm, &inputs::upload(arguments, executable.device())?)?;
        let mut collected = Vec::new();
        for output in outputs {
            let own = output.to_tensor()?;
            if comm.rank() == 0 {
                collected.push(self.stack(&own, |rank, entry| comm.receive(entry, rank).map_err(communication_error))?);
            } else {
                comm.send(&own.unpacked(), 0).map_err(communication_error)?;
            }
        }
        Ok((comm.rank() == 0).then_some(collected))
    }
}
