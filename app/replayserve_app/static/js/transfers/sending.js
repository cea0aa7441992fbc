// Sending a file to the server.

import { Refusal, address, datasetPath, request } from "../api.js";
import { authorization } from "../token.js";

const LONGEST_ADDRESS = 8000; // what nginx takes by default
const TOO_LONG =
  'The options are too long for an address. Use globs in the option columns, such as "state_*".';

let running = 0;
const warnOfLeaving = (event) => event.preventDefault();

/** Resolves to the new dataset's info. Aborting `signal` stops the server too, even once all is sent. */
export async function upload(name, file, { query, signal, onProgress }) {
  if (running++ === 0) addEventListener("beforeunload", warnOfLeaving);
  try {
    // A browser shows a refusal only once it has sent the whole file, so the server is asked first.
    await check(`${datasetPath(name)}/check-upload`, { ...query, nbytes: file.size }, signal);
    signal.throwIfAborted();
    return JSON.parse(await put(address(datasetPath(name), query), file, signal, onProgress));
  } finally {
    if (--running === 0) removeEventListener("beforeunload", warnOfLeaving);
  }
}

async function check(path, query, signal) {
  try {
    await request(path, { method: "POST", query, signal });
  } catch (error) {
    throw !error.problem && address(path, query).length > LONGEST_ADDRESS ? new Error(TOO_LONG) : error;
  }
}

/** fetch cannot report the progress of an upload. */
function put(url, file, signal, onProgress) {
  return new Promise((resolve, reject) => {
    const transfer = new XMLHttpRequest();
    transfer.open("PUT", url);
    const headers = { ...authorization(), "Content-Type": "application/octet-stream" };
    for (const [name, value] of Object.entries(headers)) transfer.setRequestHeader(name, value);
    transfer.upload.onprogress = (event) => onProgress(event.loaded);
    transfer.upload.onload = () => onProgress(file.size);
    transfer.onload = () => {
      const { status, responseText } = transfer;
      status === 201 ? resolve(responseText) : reject(new Refusal(status, responseText));
    };
    transfer.onerror = () =>
      reject(new Error("The upload broke off: the server or the file could not be reached."));
    transfer.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => transfer.abort());
    transfer.send(file);
  });
}
