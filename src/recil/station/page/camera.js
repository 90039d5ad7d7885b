// Takes photos with the browser's camera, or from files.

import { button, element } from "./common.js";

const cameras = [];
let stream;

async function start() {
  const wanted = { video: { facingMode: "environment", width: { ideal: 1280 } } };
  try {
    stream ??= await navigator.mediaDevices.getUserMedia(wanted);
  } catch {
    localStorage.removeItem("camera");
    throw new Error("The camera cannot be used. Allow it in the browser, or choose a file.");
  }
  localStorage.setItem("camera", "on");
  stream.getVideoTracks()[0].onended = () => {
    stream = undefined;
    cameras.forEach((show) => show());
  };
  cameras.forEach((show) => show());
}

function snapshot(video) {
  if (!video.videoWidth) throw new Error("The camera is not ready yet.");
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
}

/** Fills `place` with a camera, and calls `use` with each list of photos. Returns a still picture. */
export function addCamera(place, use, filesText) {
  const video = element("video", { className: "view", autoplay: true, muted: true, playsInline: true });
  const still = element("img", { className: "view", alt: "", hidden: true });
  const shutter = button("Take a photo", async () => use([await snapshot(video)]), "main");
  const starter = button("Start the camera", start, "main");
  const files = element("input", { type: "file", accept: "image/*", multiple: true });
  files.onchange = () => {
    const chosen = [...files.files];
    files.value = "";
    if (chosen.length) return use(chosen);
  };
  const chooser = element("label", { className: "button" }, filesText, files);
  place.append(video, still, element("div", { className: "row" }, shutter, starter, chooser));

  const show = () => {
    video.srcObject = stream ?? null;
    video.hidden = shutter.hidden = !stream;
    starter.hidden = Boolean(stream) || !navigator.mediaDevices;
    still.hidden = true;
  };
  cameras.push(show);
  show();
  return still;
}

export const isLive = () => Boolean(stream);

export function resumeCamera() {
  if (localStorage.getItem("camera")) return start();
}
