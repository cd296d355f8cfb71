//! A relay on loopback in front of an HTTP server, which can fail requests or answer them itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

pub(crate) enum Treatment {
    Forward,
    /// With this status and body. The server does not see the request.
    Answer(u16, &'static str),
    /// The server does what is asked, and the client gets this status, or else no answer at all.
    LoseAnswer(Option<u16>),
}

/// `treat` is given each request as text. Returns the relay's URL.
pub(crate) fn start(server: &str, treat: impl Fn(&str) -> Treatment + Send + Sync + 'static) -> String {
    let (listener, treat) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(treat));
    let (url, server) = (format!("http://{}", listener.local_addr().unwrap()), server.replace("http://", ""));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, treat) = (server.clone(), treat.clone());
            // A client that is killed leaves in mid-request.
            thread::spawn(move || drop(serve(&client, &server, &*treat)));
        }
    });
    url
}

/// Sends a request as it is, and returns the whole answer. The request must have the server close the connection.
pub(crate) fn exchange(server: &str, request: &str) -> String {
    let mut server = TcpStream::connect(server.replace("http://", "")).unwrap();
    server.write_all(request.as_bytes()).and_then(|()| io::read_to_string(server)).unwrap()
}

/// One request a connection.
fn serve(mut client: &TcpStream, server: &str, treat: &dyn Fn(&str) -> Treatment) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    let mut body = vec![0; length];
    reader.read_exact(&mut body)?;
    let request = [format!("{}\r\nconnection: close\r\n\r\n", head.join("\r\n")).into_bytes(), body].concat();
    let forward = || {
        let mut server = TcpStream::connect(server)?;
        server.write_all(&request).and_then(|()| read_answer(server))
    };
    let own = |status, body: &str| {
        format!("HTTP/1.1 {status} Relayed\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .into_bytes()
    };
    client.write_all(&match treat(&String::from_utf8_lossy(&request)) {
        Treatment::Forward => forward()?,
        Treatment::Answer(status, body) => own(status, body),
        Treatment::LoseAnswer(status) => forward().map(|_| status.map(|status| own(status, "")).unwrap_or_default())?,
    })
}

/// SeaweedFS's catalog leaves a connection open that it has said it would close.
fn read_answer(mut server: TcpStream) -> io::Result<Vec<u8>> {
    let (mut answer, mut piece) = (Vec::new(), [0; 1 << 16]);
    loop {
        let read = server.read(&mut piece)?;
        answer.extend(&piece[..read]);
        let text = String::from_utf8_lossy(&answer);
        let length = text.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse::<usize>().ok());
        let end = text.find("\r\n\r\n").zip(length).map(|(head, body)| head + 4 + body);
        if read == 0 || end == Some(answer.len()) || answer.ends_with(b"\r\n0\r\n\r\n") {
            return Ok(answer);
        }
    }
}
