//! Stands between an agent and the broker, and loses or delays the end of a transaction.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::support::{Kafka, wait_until};

/// The key of Kafka's `EndTxn` request.
const END_TRANSACTION: [u8; 2] = [0, 26];

#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    /// The broker commits, and the agent never hears.
    Reply,
    /// The commit is held on its way.
    Request,
    /// The same, but only its connection breaks, so that the client sends it again.
    Retry,
}

#[derive(Default)]
struct State {
    trap: Option<Trap>,
    held: Option<(TcpStream, Vec<u8>)>,
    is_down: bool,
    is_slow: bool,
    is_over: bool,
    clients: Vec<TcpStream>,
}

pub struct Relay {
    state: Arc<Mutex<State>>,
    port: u16,
    acceptor: Option<JoinHandle<()>>,
}

impl Relay {
    pub fn to(kafka: &Kafka) -> Relay {
        let (listener, broker) = (kafka.relay.try_clone().unwrap(), kafka.relayed);
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let acceptor = thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.is_over {
                    return;
                } else if !state.is_down {
                    state.clients.push(client.try_clone().unwrap());
                    let shared = shared.clone();
                    thread::spawn(move || {
                        let _ = forward(&client, broker, &shared);
                        client.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        Relay { state, port, acceptor: Some(acceptor) }
    }

    pub fn servers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Runs `provoke`, and returns once a commit is caught. Unless the trap is `Retry`, the broker
    /// is then out of reach.
    pub fn catch(&self, trap: Trap, provoke: impl FnOnce()) {
        let mut state = self.state.lock().unwrap();
        (state.trap, state.held) = (Some(trap), None);
        drop(state);
        provoke();
        wait_until("a commit is caught", || self.state.lock().unwrap().held.is_some());
    }

    /// To a megabyte a second.
    pub fn slow_down(&self) {
        self.state.lock().unwrap().is_slow = true;
    }

    pub fn cut(&self) {
        self.state.lock().unwrap().cut();
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().is_down = false;
    }

    /// Lets the commit that was held arrive at last.
    pub fn deliver_held(&self) {
        let (mut broker, request) = self.state.lock().unwrap().held.take().unwrap();
        broker.write_all(&request).unwrap();
        frame(&broker).unwrap();
    }
}

impl State {
    fn cut(&mut self) {
        self.is_down = true;
        self.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_over = true;
        TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        self.acceptor.take().unwrap().join().unwrap();
    }
}

/// One request at a time, as the broker takes them anyway.
fn forward(mut client: &TcpStream, broker: u16, state: &Mutex<State>) -> io::Result<()> {
    let mut broker = TcpStream::connect(("127.0.0.1", broker))?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    loop {
        let request = frame(client)?;
        let trap = state.lock().unwrap().trap.take_if(|_| request[4..6] == END_TRANSACTION);
        if state.lock().unwrap().is_slow {
            thread::sleep(Duration::from_micros(request.len() as u64));
        }
        if matches!(trap, None | Some(Trap::Reply)) {
            broker.write_all(&request)?;
            let reply = frame(&broker)?;
            if trap.is_none() {
                client.write_all(&reply)?;
                continue;
            }
        }
        let mut state = state.lock().unwrap();
        state.held = Some((broker, request));
        if trap != Some(Trap::Retry) {
            state.cut();
        }
        return Ok(());
    }
}

fn frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut frame[4..]).map(|()| frame)
}
