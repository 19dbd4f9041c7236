//! TCP at its worst: bytes arrive in order, but late, in any pieces, and perhaps only up to any byte.
//!
//! The two directions of a connection end separately. So a sender may have given up on a call, and
//! have asked about it on another connection, before the call arrives.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::crashtest::simulation::world::World;
use crate::engine::disk::sim::SimDisk;

/// The connections to one address.
#[derive(Clone)]
pub(super) struct Network {
    wires: Arc<Mutex<Vec<Arc<Mutex<Wire>>>>>,
    /// How many unread bytes a direction holds.
    window: usize,
}

#[derive(Default)]
struct Wire {
    /// Toward the server, and back.
    pipes: [Pipe; 2],
    is_accepted: bool,
    /// Whether its bytes are held up while those of other connections pass.
    lags: bool,
}

#[derive(Default)]
struct Pipe {
    travelling: VecDeque<u8>,
    arrived: VecDeque<u8>,
    /// What follows the travelling bytes. Whatever is written later is dropped.
    end: Option<End>,
}

#[derive(Clone, Copy)]
enum End {
    Closed,
    Reset,
    Silence,
}

/// A process, whose sockets are dead from the moment that it is killed.
#[derive(Clone)]
pub(super) struct Owner {
    disk: SimDisk,
    kills: u64,
}

pub(super) struct Socket {
    wire: Arc<Mutex<Wire>>,
    /// The pipe that it writes to.
    side: usize,
    window: usize,
    owner: Owner,
}

impl Owner {
    pub fn of(world: &World) -> Owner {
        Owner { disk: world.machine.disk.clone(), kills: world.machine.disk.kills() }
    }

    fn check(&self) -> io::Result<()> {
        if self.disk.kills() == self.kills { Ok(()) } else { Err(ErrorKind::NotConnected.into()) }
    }
}

impl Network {
    pub fn new(world: &mut World) -> Network {
        Network { wires: Arc::default(), window: world.pick(&[200, 1 << 20, 1 << 20]) }
    }

    pub fn connect(&self, owner: Owner) -> Socket {
        let wire = Arc::default();
        self.wires.lock().push(Arc::clone(&wire));
        Socket { wire, side: 0, window: self.window, owner }
    }

    pub fn accept(&self, owner: Owner) -> Option<Socket> {
        let is_new = |wire: &&Arc<Mutex<Wire>>| !wire.lock().is_accepted;
        let wire = Arc::clone(self.wires.lock().iter().find(is_new)?);
        wire.lock().is_accepted = true;
        Some(Socket { wire, side: 1, window: self.window, owner })
    }

    /// Lets some of the travelling bytes arrive.
    pub fn carry_some(&self, world: &mut World) {
        for wire in self.live_wires() {
            let mut wire = wire.lock();
            if wire.lags && !world.one_in(8) {
                continue;
            }
            for pipe in wire.pipes.iter_mut().filter(|pipe| !pipe.travelling.is_empty()) {
                let all = pipe.travelling.len();
                pipe.carry(if world.one_in(4) { world.rng.usize(..all) } else { all });
            }
        }
    }

    /// Lets all travelling bytes arrive, and says whether there were any.
    pub fn carry_all(&self) -> bool {
        let mut carried = 0;
        for wire in self.live_wires() {
            for pipe in &mut wire.lock().pipes {
                carried += pipe.travelling.len();
                pipe.carry(pipe.travelling.len());
            }
        }
        carried > 0
    }

    /// Ends each direction of the newest connection at some byte.
    pub fn cut(&self, world: &mut World) {
        let Some(wire) = self.live_wires().pop() else { return };
        let mut wire = wire.lock();
        world.note("connections cut");
        wire.lags = world.rng.bool();
        for pipe in &mut wire.pipes {
            if !pipe.travelling.is_empty() && world.rng.bool() {
                world.note("messages dropped or cut short");
                pipe.travelling.truncate(world.rng.usize(..pipe.travelling.len()));
            }
            pipe.end = Some(world.pick(&[End::Closed, End::Reset, End::Reset, End::Silence]));
        }
    }

    fn live_wires(&self) -> Vec<Arc<Mutex<Wire>>> {
        let mut wires = self.wires.lock();
        wires.retain(|wire| Arc::strong_count(wire) > 1 || !wire.lock().is_accepted);
        wires.clone()
    }
}

impl Pipe {
    fn carry(&mut self, bytes: usize) {
        self.arrived.extend(self.travelling.drain(..bytes));
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.owner.check()?;
        let pipe = &mut self.wire.lock().pipes[1 - self.side];
        match pipe.end.filter(|_| pipe.travelling.is_empty()) {
            _ if !pipe.arrived.is_empty() => pipe.arrived.read(buffer),
            Some(End::Closed) => Ok(0),
            Some(End::Reset) => Err(ErrorKind::ConnectionReset.into()),
            Some(End::Silence) | None => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.owner.check()?;
        let pipe = &mut self.wire.lock().pipes[self.side];
        match self.window - pipe.travelling.len() - pipe.arrived.len() {
            _ if pipe.end.is_some() => Ok(bytes.len()),
            0 => Err(ErrorKind::WouldBlock.into()),
            room => pipe.travelling.write(&bytes[..bytes.len().min(room)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.wire.lock().pipes[self.side].end.get_or_insert(End::Closed);
    }
}
