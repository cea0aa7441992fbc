// Sending a file to the server.

import { Refusal, address } from "../api.js";
import { authorization } from "../token.js";

/** fetch cannot report the progress of an upload. */
export function putFile(path, file, { query, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const transfer = new XMLHttpRequest();
    transfer.open("PUT", address(path, query));
    const headers = { ...authorization(), "Content-Type": "application/octet-stream" };
    for (const [name, value] of Object.entries(headers)) transfer.setRequestHeader(name, value);
    transfer.upload.onprogress = (event) => onProgress(event.loaded);
    transfer.onload = () =>
      transfer.status === 201 ? resolve() : reject(new Refusal(transfer.status, transfer.responseText));
    transfer.onerror = () =>
      reject(new Error("The upload broke off: the server or the file could not be reached."));
    transfer.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => transfer.abort());
    transfer.send(file);
  });
}
